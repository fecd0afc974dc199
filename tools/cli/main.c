/* The table of commands, their help, and choosing one. */
#include "cli.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define EVERY_COMMAND (TAKES(JSON) | TAKES(VERBOSE) | TAKES(HELP) | TAKES(VERSION))
#define COMMON (EVERY_COMMAND | TAKES(SET) | TAKES(DTYPE) | TAKES(DEVICE) | TAKES(CACHE))
#define WORKLOADS (TAKES(SHAPE) | TAKES(WORKLOAD))

static const struct command {
    const char *name;
    command_function *run;
    unsigned options;
    size_t fewest_words, most_words;
    const char *usage, *summary, *details;
} commands[] = {
    {"run", command_run, COMMON | TAKES(OUTPUT) | TAKES(SHAPE) | TAKES(STRICT), 1, SIZE_MAX,
     "SPEC NAME=FILE... NAME=NUMBER... [-o NAME=FILE]...", "run an op on files and numbers",
     "FILE is x.npy or model.safetensors:tensor.name. An input may also be a number or a list.\n"
     "Outputs with no -o are printed. --dtype converts the inputs that share it. An op with no "
     "tensor\n"
     "inputs takes its output's shape from --shape. With no --device and no GPU, the CPU runs it.\n"
     "\n"
     "  kiln run add a=x.npy b=1.5 -o out=sum.npy\n"
     "  kiln run embedding table=model.safetensors:wte.weight 'ids=[101,7592,102]'\n"},
    {"emit", command_emit, COMMON | WORKLOADS | TAKES(STAGE) | TAKES(ARCH), 1, 1,
     "SPEC [--stage cuda|ptx] [--arch sm_90]", "print the kernel that a call would run",
     "The call is that of --shape or --workload, else the spec's first workload, else a large\n"
     "contiguous one. The target is --arch, else the GPU, else sm_90.\n"
     "\n"
     "  kiln emit add --shape a=4096x1024 --shape b=1024 --dtype bf16 --stage ptx\n"},
    {"compile", command_compile,
     COMMON | TAKES(ALL) | TAKES(ARCH) | TAKES(JOBS) | TAKES(SHARD) | TAKES(PTX_ONLY) |
         TAKES(WORKLOADS_ONLY) | TAKES(CHECK),
     0, SIZE_MAX, "(SPEC|DIR)...|--all [--arch sm_80,sm_90] [-j N]", "fill the kernel cache",
     "Every valid call of these specs then runs from the cache with no compiler. Without --arch\n"
     "the target is the GPU. --arch and --dtype take lists. The folders that --shard 1/N to N/N\n"
     "fill merge by copying. A program run with KILN_RECORD=DIR writes its calls to DIR as specs.\n"
     "\n"
     "  kiln compile --all my-specs/ --arch sm_80,sm_90 --cache ./kernels\n"},
    {"cache", command_cache,
     EVERY_COMMAND | TAKES(CACHE) | TAKES(ARCH) | TAKES(MAX_SIZE) | TAKES(OLDER_THAN) |
         TAKES(INTO) | TAKES(PRETEND),
     0, SIZE_MAX, "list|verify|export|prune|clear [NAME|KEY]...",
     "inspect and bound the kernel cache",
     "list shows each entry, verify checks them all, and export prints one's PTX. prune deletes\n"
     "what is damaged or abandoned, and what --max-size and --older-than rule out; clear deletes\n"
     "every entry. Other files stay. Names of specs, keys and --arch choose among the entries.\n"
     "\n"
     "  kiln cache list matmul --arch sm_90\n"
     "  kiln cache prune --max-size 500M --older-than 30d\n"},
    {"check", command_check, EVERY_COMMAND | TAKES(SET) | TAKES(ALL), 0, SIZE_MAX,
     "(SPEC|DIR)...|--all", "validate specs",
     "Errors read file:line:column: message. It needs no GPU and no compiler.\n"},
    {"verify", command_verify, COMMON | WORKLOADS | TAKES(ALL) | TAKES(SEED) | TAKES(STRICT), 0,
     SIZE_MAX, "(SPEC|DIR)...|--all", "check the GPU's results against the CPU reference",
     "It runs awkward shapes and special values, or else the calls of --shape and --workload.\n"
     "--dtype takes a list. It needs a GPU.\n"},
    {"bench", command_bench, COMMON | WORKLOADS | TAKES(STRICT), 1, 1, "SPEC",
     "time an op on the GPU",
     "It times the calls of --shape and --workload, else the spec's workloads. --dtype takes a\n"
     "list.\n"
     "\n"
     "  kiln bench swiglu --shape x=8192x4096 --shape gate=8192x4096 --dtype f16,f32\n"},
    {"tune", command_tune,
     COMMON | WORKLOADS | TAKES(SPEC_OUTPUT) | TAKES(ARCH) | TAKES(JOBS) | TAKES(BUDGET) |
         TAKES(EXHAUSTIVE) | TAKES(TIMEOUT) | TAKES(COMPILE_TIMEOUT) | TAKES(REPORT) |
         TAKES(DRY_RUN),
     1, 1, "SPEC [-o FILE]", "search tile sizes, and write the winners into the spec",
     "It tunes the calls of --shape and --workload, else the spec's workloads, and changes only\n"
     "the spec's \"tuned\" list. With -o, the winners go to a spec that extends SPEC; a built-in\n"
     "needs that. --dtype takes a list. It needs a GPU, except for --dry-run.\n"
     "\n"
     "  kiln tune matmul --shape a=4096x1024 --shape b=1024x512 --dtype bf16 -o mine.json\n"
     "  kiln tune mine.json --dry-run --arch sm_90\n"},
    {"list", command_list, EVERY_COMMAND | TAKES(SET), 0, 1, "[SPEC]",
     "list the built-in ops, or one op's operands", ""},
    {"info", command_info, EVERY_COMMAND | TAKES(CACHE), 0, 0, "",
     "show the driver, NVRTC, GPUs and cache", "For what is missing, it says where it looked.\n"},
};

static void print_overview(FILE *stream) {
    fputs("usage: kiln COMMAND [ARGUMENT]... [OPTION]...\n\n"
          "Turns JSON op specs into GPU kernels. A SPEC is a file or a built-in name.\n\n"
          "commands:\n",
          stream);
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        fprintf(stream, "  %-9s%s\n", commands[i].name, commands[i].summary);
    fputs("\n`kiln COMMAND --help` describes one, and `kiln --version` prints the version.\n"
          "Exit status: 0 done, 1 failed, 2 wrong usage.\n",
          stream);
}

static void print_usage(FILE *stream, const struct command *command) {
    fprintf(stream, "usage: kiln %s %s%s[OPTION]...\n", command->name, command->usage,
            command->usage[0] ? " " : "");
}

static outcome print_help(const struct command *command) {
    print_usage(stdout, command);
    printf("\nkiln %s: %s.\n%s\noptions:\n", command->name, command->summary, command->details);
    print_options(command->options);
    return DONE;
}

static outcome print_version(void) {
    printf("kiln %s\n", kiln_version());
    return DONE;
}

static outcome read_and_run(const struct command *command, char **words, size_t count,
                            request *asked) {
    TRY(read_options(words, count, command->options, asked));
    if (asked->given[OPTION_HELP]) return print_help(command);
    if (asked->given[OPTION_VERSION]) return print_version();
    if (asked->words.count < command->fewest_words)
        return MISUSE("kiln %s needs a spec: a file, or a name from `kiln list`", command->name);
    if (asked->words.count > command->most_words)
        return MISUSE("unexpected argument %s", asked->words.items[command->most_words]);
    return command->run(asked);
}

static outcome find_command(const char *name, const struct command **command) {
    string_list names = {0};
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        *command = &commands[i];
        if (strcmp(name, commands[i].name) == 0) return DONE;
        list_add(&names, commands[i].name);
    }
    if (name[0] == '-')
        return MISUSE("a command comes before %s: one of %s", name, list_join(&names, ", "));
    return MISUSE("unknown command \"%s\": want one of %s", name, list_join(&names, ", "));
}

static bool asks_for_help(const char *word) {
    return strcmp(word, "help") == 0 || strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0;
}

static outcome dispatch(char **words, size_t count) {
    if (count == 0) {
        print_overview(stderr);
        return MISUSED;
    }
    if (strcmp(words[0], "--version") == 0) return print_version();
    const bool help = asks_for_help(words[0]);
    if (help && (count == 1 || asks_for_help(words[1]))) {
        print_overview(stdout);
        return DONE;
    }
    const struct command *command;
    TRY(find_command(words[help], &command));
    if (help) return print_help(command);

    request asked = {.command = command->name};
    const outcome result = read_and_run(command, words + 1, count - 1, &asked);
    if (result == MISUSED) print_usage(stderr, command);
    cJSON_Delete(asked.overrides);
    return result;
}

int main(int argc, char **argv) {
    cJSON_InitHooks(&(cJSON_Hooks){malloc_or_exit, free});
    outcome result = dispatch(argv + 1, argc > 0 ? (size_t)argc - 1 : 0);
    /* An earlier flush may have met the failure, and errno no longer says which. */
    if (fflush(stdout) != 0)
        result = FAIL("cannot write to standard output: %s", strerror(errno));
    else if (ferror(stdout))
        result = FAIL("cannot write to standard output");
    release_memory();
    return (int)result;
}
