subdir('cli')
subdir('examples')
subdir('bench')
subdir('schema')
