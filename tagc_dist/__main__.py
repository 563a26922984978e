from tagc_dist.cli import main

main()
