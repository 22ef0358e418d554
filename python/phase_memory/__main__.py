from phase_memory.cli import main

main()
