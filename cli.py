"""`python cli.py …` in a checkout: the same program as the installed `squad-data`."""

from squad_data.commands import main

if __name__ == "__main__":
    main()
