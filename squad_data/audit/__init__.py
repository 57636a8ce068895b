"""The data report: `survey` makes a `report.Report`, and `fixing` writes a repaired copy."""
