"""Gymnasium environments. Importing anything here imports Gymnasium."""
