from netmon_agent.cli.main import main

main()
