tune_command_sources = files('command.c', 'page.c', 'plot.c', 'summary.c', 'supervisor.c', 'worker.c')
