"""The contents of report.html, which `results.html` renders."""
