from paraserve.cli import main

main()
