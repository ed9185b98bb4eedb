from bridge.cli._main import main

main()
