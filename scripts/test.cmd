@echo off
if not defined PYTHON (python "%~dp0run.py" test %*) else ("%PYTHON%" "%~dp0run.py" test %*)
