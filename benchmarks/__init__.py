"""Side-by-side measurements. Run one from the checkout as `python -m benchmarks.NAME`, on an idle machine."""
