from gatecast.cli import main

main()
