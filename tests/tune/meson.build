tune_test_env = {}
tune_test_needs = []
