from nabviz.cli import main

main()
