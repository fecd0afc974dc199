embedded = custom_target('embedded', output: 'embedded_files.c', depfile: 'embedded_files.d',
                         command: [find_program('embed.py'), meson.project_source_root(),
                                   '@OUTPUT@', '@DEPFILE@'])

sources = files(
  'api/context.c',
  'api/helpers.c',
  'api/inspect.c',
  'api/kernel.c',
  'api/launch.c',
  'api/op.c',
  'api/precompile.c',
  'api/resolve.c',
  'api/sized.c',
  'api/system.c',
  'api/workload.c',
  'base/arena.c',
  'base/dtype.c',
  'base/embedded.c',
  'base/error.c',
  'base/file.c',
  'base/json_tree.c',
  'base/log.c',
  'base/overlap.c',
  'base/tensor.c',
  'base/text.c',
  'base/view.c',
  'device/cpu.c',
  'device/cuda.c',
  'device/device.c',
  'device/driver.c',
  'device/host.c',
  'expr/evaluate.c',
  'expr/function.c',
  'expr/parse.c',
  'expr/print.c',
  'family/call.c',
  'family/elementwise/family.c',
  'family/elementwise/plan.c',
  'family/elementwise/reference.c',
  'family/elementwise/samples.c',
  'family/elementwise/stream.c',
  'family/elementwise/transpose.c',
  'family/embedding/family.c',
  'family/embedding/plan.c',
  'family/embedding/reference.c',
  'family/embedding/samples.c',
  'family/family.c',
  'family/masking.c',
  'family/plan.c',
  'family/reduce/family.c',
  'family/reduce/plan.c',
  'family/reduce/reference.c',
  'family/reduce/samples.c',
  'family/reference.c',
  'family/row_cursor.c',
  'family/row_samples.c',
  'family/row_tile.c',
  'family/rows.c',
  'family/rowwise/family.c',
  'family/rowwise/plan.c',
  'family/rowwise/reference.c',
  'family/rowwise/samples.c',
  'family/sample.c',
  'family/slots.c',
  'family/softmax/family.c',
  'family/softmax/plan.c',
  'family/softmax/reference.c',
  'family/softmax/samples.c',
  'family/total.c',
  'family/vector_tile.c',
  'family/walk.c',
  'jit/cache.c',
  'jit/entry.c',
  'jit/nvrtc.c',
  'jit/source.c',
  'jit/template.c',
  'spec/document.c',
  'spec/json.c',
  'spec/load.c',
  'spec/operands.c',
  'spec/scan.c',
  'spec/spec.c',
  'spec/tile.c',
  'spec/workload.c',
  'tune/data.c',
  'tune/timing.c',
  'tune/trial.c',
  'tune/verify.c',
)
subdir('files')

library_dependencies = [cjson, threads, libm, libdl]
internal_include = [public_include, include_directories('.')]

# Tests link this one, in which internal functions are still visible to the linker.
internal = static_library('kiln-internal', sources, embedded,
                          include_directories: internal_include,
                          c_args: strict_args + [
                            '-DKILN_NVRTC_DIR="@0@"'.format(get_option('nvrtc_dir'))],
                          dependencies: library_dependencies + cuda_headers,
                          gnu_symbol_visibility: 'hidden', pic: true)
internal_dep = declare_dependency(link_with: internal, include_directories: internal_include,
                                  dependencies: library_dependencies)

libkiln = shared_library('kiln', link_whole: internal, dependencies: library_dependencies,
                         link_args: '-Wl,-Bsymbolic-functions',
                         version: meson.project_version(), install: true)

# One object with its internal names made local, so that they cannot clash with a program's own.
joined = custom_target('joined', input: internal, output: 'joined.o',
                       command: [cc.cmd_array(), '-r', '-nostdlib', '-o', '@OUTPUT@',
                                 '-Wl,--whole-archive', '@INPUT@'])
sealed = custom_target('sealed', input: joined, output: 'kiln.o',
                       command: [find_program('objcopy'), '--localize-hidden', '@INPUT@',
                                 '@OUTPUT@'])
libkiln_static = static_library('kiln', sealed, install: true)

kiln_dep = declare_dependency(link_with: libkiln, include_directories: public_include)
meson.override_dependency('kiln', kiln_dep)
import('pkgconfig').generate(libkiln, description: 'A GPU kernel JIT driven by JSON op specs')
