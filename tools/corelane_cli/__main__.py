from corelane_cli.main import main

main()
