"""The data report: `survey` makes a `Report`, `page` shows it as HTML, and `fixing` writes a repaired copy."""
