subdir('files')
subdir('tools')
subdir('python')
