tune_command_sources = files('command.c')
