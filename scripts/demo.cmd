@echo off
if not defined PYTHON (python "%~dp0run.py" demo %*) else ("%PYTHON%" "%~dp0run.py" demo %*)
