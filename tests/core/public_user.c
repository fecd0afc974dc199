/* A program in the common part of C99 and C++11, which is built as each. */
#include <kiln/files.h>
#include <kiln/kiln.h>

#include <string.h>

int main(void) {
    float values[] = {-2, 5};
    const int64_t shape[] = {2};
    kiln_tensor x;
    kiln_options options;
    memset(&options, 0, sizeof options);
    options.size = sizeof options;
    options.device = "cpu";
    const kiln_arg args[] = {KILN_TENSOR("x", &x), KILN_TENSOR("out", &x), KILN_SCALAR("max", 3)};
    kiln_context *context = NULL;
    kiln_op *op = NULL;
    const int ran = kiln_tensor_init(&x, values, KILN_F32, 1, shape) == KILN_OK &&
                    kiln_open(&options, &context) == KILN_OK &&
                    kiln_op_load(context, "clamp", NULL, &op) == KILN_OK &&
                    kiln_launch(op, args, 3, NULL) == KILN_OK;
    kiln_op_free(op);
    kiln_close(context);
    kiln_file_close(NULL);
    return !(ran && values[0] == -2 && values[1] == 3);
}
