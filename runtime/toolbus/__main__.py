from toolbus.cli import main

main()
