refit_library = shared_library('kiln_refit', 'table.c', link_whole: internal, c_args: strict_args,
                               include_directories: internal_include,
                               dependencies: library_dependencies,
                               link_args: '-Wl,-Bsymbolic-functions')
