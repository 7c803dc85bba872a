"""Installing CmdStan, compiling programs and running them."""
