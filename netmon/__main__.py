from netmon.cli.main import main

main()
