subdir('tune')

# The first keeps an installation working after it is moved.
command_rpath = '$ORIGIN/..' / get_option('libdir') + ':' + get_option('prefix') / get_option('libdir')

kiln_cli = executable('kiln', tune_command_sources,
                      files(
                        'cache.c',
                        'cache_scan.c',
                        'catalog.c',
                        'compile.c',
                        'emit.c',
                        'info.c',
                        'inputs.c',
                        'literal.c',
                        'main.c',
                        'measure.c',
                        'memory.c',
                        'open.c',
                        'options.c',
                        'outputs.c',
                        'overrides.c',
                        'paths.c',
                        'print.c',
                        'report.c',
                        'run.c',
                        'specs.c',
                        'workers.c',
                        'workloads.c',
                      ),
                      c_args: strict_args, dependencies: [kiln_dep, cjson, threads, libm],
                      install_rpath: command_rpath, install: not wheel)
