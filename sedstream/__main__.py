from sedstream.cli import main

main(prog_name="sedstream")
