schema_tables = executable('schema-tables', 'tables.c', c_args: strict_args,
                           dependencies: internal_dep, build_by_default: false)
run_target('schema', command: [find_program('generate.py'), schema_tables, kiln_cli,
                               meson.project_source_root() / 'specs' / 'schema.json'])
