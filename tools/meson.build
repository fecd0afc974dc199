subdir('cli')
subdir('examples')
subdir('bench')
