from bnscale.cli.main import main

main(prog_name="bnscale")
