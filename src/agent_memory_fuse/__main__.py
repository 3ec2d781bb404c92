from agent_memory_fuse.cli.main import main

main()
