/* Continues one list of token ids, or serves many requests. */
#include "engine.h"

#include <cJSON.h>
#include <getopt.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const char program_name[] = "llama";

static const char usage[] =
    "usage: llama [OPTION]... FOLDER ID...\n"
    "       llama [OPTION]... FOLDER --requests FILE\n"
    "  --requests FILE     serve a request from each line; - is standard input\n"
    "  --logits FILE       with ids, save each new token's logits as .npy\n"
    "a request's defaults:\n"
    "  --tokens N          how many to add at most (20)\n"
    "  --endless           go on past the token that ends a text\n"
    "  --temperature X     0 takes the likeliest token (0)\n"
    "  --top-k N, --top-p X, --min-p X, --seed N\n"
    "  --perplexity        give the prompt's perplexity, and by default add nothing\n"
    "the model:\n"
    "  --device D          cuda[:N] (the default) or cpu\n"
    "  --dtype T           f16, bf16 or f32 (that of the weights)\n"
    "  --quantize F        make the weights fp8, int8 or int4 as they load\n"
    "  --group-size N      the int4 codes that share a scale (128)\n"
    "  --quantize-activations  multiply 8-bit weights by 8-bit activations\n"
    "  --fp8-cache         keep keys and values in fp8\n"
    "  --random-weights    read only config.json, to measure speed\n"
    "the engine:\n"
    "  --batch N           sequences in a step (64)\n"
    "  --chunk N           tokens in a step (2048)\n"
    "  --cache-tokens N    the size of the cache (32768)\n"
    "  --page-size N       tokens in a page (64)\n"
    "  --context N         the longest request, with its new tokens (the cache's size)\n"
    "  --burst N           steps of decoding between two waits for the GPU (8; 1 on the cpu)\n"
    "  --batch-invariant   give each request the same tokens in any batch\n"
    "  --dry-run           get every kernel that these options can need, and run nothing\n"
    "  --specs DIR         where the example's own specs are (" LLAMA_SPECS ")\n";

static struct {
    const char *device, *logits, *specs, *requests;
    int64_t cache_tokens;
    bool dry_run;
    settings request;
    load_options load;
    limits most;
} asked = {.specs = LLAMA_SPECS,
           .request = {.max_tokens = -1, .top_p = 1},
           .load = {.group_size = 128},
           .most = {.batch = 64, .chunk = 2048, .page_size = 64}};

/* ---- Options ---- */

static kiln_dtype parse_codes(const char *word) {
    if (strcmp(word, "fp8") == 0) return KILN_F8_E4M3;
    if (strcmp(word, "int8") == 0) return KILN_I8;
    if (strcmp(word, "int4") == 0) return KILN_U8;
    quit("--quantize %s: want fp8, int8 or int4", word);
}

static void set_sampling(const char *option, const char *key) {
    char *rest;
    const double value = strtod(optarg, &rest);
    const cJSON item = {.type = rest == optarg || *rest ? cJSON_NULL : cJSON_Number,
                        .valuedouble = value};
    const text problem = change_setting(&asked.request, key, &item);
    if (*problem.text) quit("%s %s: %s", option, optarg, problem.text);
}

static void take_option(int option) {
    if (option == 'r') asked.requests = optarg;
    if (option == 'l') asked.logits = optarg;
    if (option == 'n') asked.request.max_tokens = whole_number("--tokens", optarg, 1, MOST_TOKENS);
    if (option == 'e') asked.request.ignore_eos = true;
    if (option == 'T') set_sampling("--temperature", "temperature");
    if (option == 'K') set_sampling("--top-k", "top_k");
    if (option == 'P') set_sampling("--top-p", "top_p");
    if (option == 'M') set_sampling("--min-p", "min_p");
    if (option == 'S') set_sampling("--seed", "seed");
    if (option == 'x') asked.request.perplexity = true;
    if (option == 'd') asked.device = optarg;
    if (option == 't') check(kiln_dtype_parse(optarg, &asked.load.dtype));
    if (option == 'q') asked.load.quantize = parse_codes(optarg);
    if (option == 'g') asked.load.group_size = whole_number("--group-size", optarg, 2, 1 << 20);
    if (option == 'a') asked.load.quantize_activations = true;
    if (option == 'f') asked.load.fp8_cache = true;
    if (option == 'w') asked.load.random_weights = true;
    if (option == 'b') asked.most.batch = whole_number("--batch", optarg, 1, 1 << 16);
    if (option == 'c') asked.most.chunk = whole_number("--chunk", optarg, 1, 1 << 20);
    if (option == 'C') asked.cache_tokens = whole_number("--cache-tokens", optarg, 1, 1 << 30);
    if (option == 'p') asked.most.page_size = whole_number("--page-size", optarg, 1, 1 << 16);
    if (option == 'L') asked.most.context = whole_number("--context", optarg, 1, 1 << 30);
    if (option == 'B') asked.most.burst = whole_number("--burst", optarg, 1, LONGEST_BURST);
    if (option == 'i') asked.most.batch_invariant = true;
    if (option == 'y') asked.dry_run = true;
    if (option == 's') asked.specs = optarg;
}

static bool read_options(int argc, char **argv) {
    static const struct option options[] = {{"requests", required_argument, NULL, 'r'},
                                            {"logits", required_argument, NULL, 'l'},
                                            {"tokens", required_argument, NULL, 'n'},
                                            {"endless", no_argument, NULL, 'e'},
                                            {"temperature", required_argument, NULL, 'T'},
                                            {"top-k", required_argument, NULL, 'K'},
                                            {"top-p", required_argument, NULL, 'P'},
                                            {"min-p", required_argument, NULL, 'M'},
                                            {"seed", required_argument, NULL, 'S'},
                                            {"perplexity", no_argument, NULL, 'x'},
                                            {"device", required_argument, NULL, 'd'},
                                            {"dtype", required_argument, NULL, 't'},
                                            {"quantize", required_argument, NULL, 'q'},
                                            {"group-size", required_argument, NULL, 'g'},
                                            {"quantize-activations", no_argument, NULL, 'a'},
                                            {"fp8-cache", no_argument, NULL, 'f'},
                                            {"random-weights", no_argument, NULL, 'w'},
                                            {"batch", required_argument, NULL, 'b'},
                                            {"chunk", required_argument, NULL, 'c'},
                                            {"cache-tokens", required_argument, NULL, 'C'},
                                            {"page-size", required_argument, NULL, 'p'},
                                            {"context", required_argument, NULL, 'L'},
                                            {"burst", required_argument, NULL, 'B'},
                                            {"batch-invariant", no_argument, NULL, 'i'},
                                            {"dry-run", no_argument, NULL, 'y'},
                                            {"specs", required_argument, NULL, 's'},
                                            {0}};
    for (int option; (option = getopt_long(argc, argv, "", options, NULL)) != -1;) {
        if (option == '?') return false;
        take_option(option);
    }
    if (asked.load.group_size % 2)
        quit("--group-size: want an even number, since codes go in pairs");
    if (asked.request.max_tokens < 0) asked.request.max_tokens = asked.request.perplexity ? 0 : 20;
    const int ids = argc - optind - 1;
    if (ids == 0 && asked.logits) return false;
    return ids > 0 ? !asked.requests : ids == 0 && (asked.requests || asked.dry_run);
}

/* One prompt gets an engine of just its size. */
static void settle_limits(int64_t prompt_length) {
    limits *most = &asked.most;
    const int64_t needed = prompt_length + asked.request.max_tokens;
    if (prompt_length) most->batch = 1, most->chunk = lesser(most->chunk, prompt_length);
    if (!asked.cache_tokens)
        asked.cache_tokens = prompt_length ? needed : greater(32768, most->context);
    most->pages = divide_up(asked.cache_tokens, most->page_size);
    most->context =
        lesser(most->context ? most->context : INT32_MAX, most->pages * most->page_size);
    if (prompt_length && needed > most->context)
        quit("the prompt and --tokens make %" PRId64 " tokens, and --context and --cache-tokens "
             "allow %" PRId64,
             needed, most->context);
    most->batch = lesser(most->batch, most->chunk);
    if (!most->burst) most->burst = strcmp(counters().device, "cpu") == 0 ? 1 : 8;
    if (asked.logits) most->burst = 1;
}

/* ---- One prompt ---- */

static struct {
    request *waiting;
    kiln_tensor logits; /* on the host, with a row for each token so far */
    uint64_t first_compiles;
} one;

static request *take_prompt(bool wait) {
    (void)wait;
    request *taken = one.waiting;
    one.waiting = NULL;
    return taken;
}

static void print_token(const request *from, int64_t sequence) {
    if (from->length == from->prompt_length + 1) one.first_compiles = counters().compiles;
    printf("%d\n", from->tokens[from->length - 1]);
    if (asked.logits)
        download_logits(sequence,
                        (float *)one.logits.data + one.logits.shape[0]++ * one.logits.shape[1]);
}

static void finish_prompt(const request *done, const char *reason, const char *error) {
    (void)reason;
    if (error) quit("%s", error);
    if (done->length == done->prompt_length) one.first_compiles = counters().compiles;
    if (done->asked.perplexity) printf("perplexity %.7g\n", perplexity_of(done));
    if (asked.logits) check(kiln_write_npy(asked.logits, &one.logits));
}

static double rate(int64_t tokens, double seconds) { return tokens ? (double)tokens / seconds : 0; }

static int continue_prompt(const model *m, char **ids, int count) {
    if (asked.request.perplexity && count < 2) quit("--perplexity needs at least two token ids");
    one.waiting = new_request(&asked.request, count);
    for (int i = 0; i < count; i++)
        one.waiting->tokens[i] = (int32_t)whole_number("token id", ids[i], 0, m->vocabulary - 1);
    const size_t rows = asked.logits ? (size_t)asked.request.max_tokens : 0;
    one.logits = tensor_at(allocate(rows * (size_t)m->vocabulary, sizeof(float)), KILN_F32,
                           SHAPE(0, m->vocabulary));
    const totals done = serve(m, &asked.most, &(client){take_prompt, print_token, finish_prompt});
    const kiln_context_info info = counters();
    fprintf(stderr,
            "%.1f tokens/s on %s; kernels compiled: %" PRIu64 " first, %" PRIu64
            " between tokens; fallbacks: %" PRIu64 "\n",
            rate(done.decoded, done.decode_seconds), info.device_name, one.first_compiles,
            info.compiles - one.first_compiles, info.fallbacks);
    return EXIT_SUCCESS;
}

/* ---- Many requests ---- */

static int serve_requests(const model *m) {
    const client user = requests_client(&asked.request, m, &asked.most);
    const totals done = serve(m, &asked.most, &user);
    int64_t answers, errors;
    count_answers(&answers, &errors);
    const kiln_context_info info = counters();
    fprintf(stderr,
            "requests: %" PRId64 "; errors: %" PRId64 "; restarts: %" PRId64
            "; decoding: %.1f tokens/s; prefill: %.1f tokens/s; on %s; graphs: %d; "
            "kernels compiled: %" PRIu64 "; fallbacks: %" PRIu64 "\n",
            answers, errors, done.restarts, rate(done.decoded, done.decode_seconds),
            rate(done.prefilled, done.prefill_seconds), info.device_name, graph_count(),
            info.compiles, info.fallbacks);
    return errors ? EXIT_FAILURE : EXIT_SUCCESS;
}

int main(int argc, char **argv) {
    if (!read_options(argc, argv)) {
        fputs(usage, stderr);
        return 2;
    }
    if (asked.logits) check(kiln_check_writable(asked.logits));
    if (asked.requests) open_requests(asked.requests);
    check(kiln_open(&(kiln_options){.size = sizeof(kiln_options), .device = asked.device}, &kiln));
    check(kiln_stream_create(kiln, &stream));
    const int count = argc - optind - 1;
    settle_limits(count);
    start_ops(asked.specs, asked.most.batch_invariant, asked.dry_run);
    static model m;
    m = load_model(argv[optind], &asked.load);
    start_batches(&m, &asked.most);
    if (asked.dry_run) {
        prepare_every_step(asked.request.perplexity);
        return EXIT_SUCCESS;
    }
    return count ? continue_prompt(&m, argv + optind + 1, count) : serve_requests(&m);
}
