from popl.cli import main

main()
