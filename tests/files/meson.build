foreach name : ['npy', 'safetensors', 'paths']
  test(name,
       executable('test_' + name, 'test_' + name + '.c', 'fixture.c',
                  dependencies: [internal_dep, cmocka]),
       suite: 'files')
endforeach
