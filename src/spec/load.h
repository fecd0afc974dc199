/* From JSON to a checked spec. A family says what is its own in a form. */
#pragma once

#include "spec/document.h"
#include "spec/spec.h"

typedef struct spec_reader {
    const json_source *source;
    const cJSON *root;
    spec *spec;
} spec_reader;

typedef struct spec_form {
    const char *name;
    const char *const *keys; /* beyond those of every spec; NULL-terminated */
    uint32_t dtypes;
    const tile_form *tile;
    /* Adds the operands and reads the family's own keys. */
    kiln_status (*read)(spec_reader *reader);
} spec_form;

typedef struct spec_catalog {
    const spec_form *const *forms; /* NULL-terminated */
    /* Works out the inferred outputs, and refuses a workload that is no valid call. */
    kiln_status (*complete_workload)(const spec *op, workload *call);
} spec_catalog;

kiln_status spec_load(const spec_catalog *catalog, const spec_origin *origin, spec **loaded);

/* For a form's `read`, which adds inputs, then outputs, then scalars, then reads expressions. */

/* Keeps the pointer to the name. */
kiln_status spec_add_operand(spec *op, operand added);
/* The lists "inputs", "outputs" (which must be there) and "scalars". */
kiln_status spec_read_inputs(spec_reader *reader);
kiln_status spec_read_outputs(spec_reader *reader);
kiln_status spec_read_scalars(spec_reader *reader);
/* Lets expressions name the inputs and scalars, then reads "let". */
kiln_status spec_read_names(spec_reader *reader);
kiln_status spec_read_expression(spec_reader *reader, const cJSON *node, int *root);
kiln_status spec_read_output_expressions(spec_reader *reader);
