subdir('cli')
if not wheel
  subdir('install')
endif
if wheel or get_option('tests').enabled() or not meson.is_subproject()
  subdir('python')
endif

if not wheel and (get_option('tests').enabled() or not meson.is_subproject())
  subdir('examples')
  subdir('bench')
  subdir('refit')
  subdir('schema')
endif
