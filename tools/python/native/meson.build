# The extension keeps to the stable ABI of Python 3.10, so any Python's headers serve all later ones.
native_python = wheel ? wheel_python : find_program('python3')
python_include = run_command(native_python, '-c',
                             'import sysconfig; print(sysconfig.get_path("include"))',
                             check: true).stdout().strip()
native_args = ['-isystem' + python_include, '-DPy_LIMITED_API=0x030A0000']
native = []
if cc.has_header('Python.h', args: native_args, required: wheel)
  native = shared_module('_native', 'arrays.c', 'launch.c', 'layouts.c', 'module.c', 'pytorch.c',
                         name_prefix: '', name_suffix: 'abi3.so', c_args: strict_args + native_args,
                         include_directories: public_include, gnu_symbol_visibility: 'hidden',
                         install: wheel, install_dir: wheel ? package : '')
else
  warning('Python.h not found, so calls from Python will be slow: install python3-dev')
endif
