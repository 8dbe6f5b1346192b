from regbisect.cli import main

main()
