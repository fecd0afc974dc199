/* kiln tune. */
#include "../cli.h"

outcome command_tune(const request *asked) {
    return FAIL("kiln %s is not in this build", asked->command);
}
