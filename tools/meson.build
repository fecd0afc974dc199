subdir('cli')
subdir(wheel ? 'python' : 'install')

if not wheel and (get_option('tests').enabled() or not meson.is_subproject())
  subdir('examples')
  subdir('bench')
  subdir('schema')
endif
