"""The programs that we are measured against. Some run in another environment, so none imports squad-data."""
