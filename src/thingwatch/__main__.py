from thingwatch.cli.app import main

main()
