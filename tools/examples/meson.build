embed_example = executable('embed', 'embed.c', c_args: strict_args, dependencies: kiln_dep)
subdir('llama')
