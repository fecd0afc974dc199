/* Serves requests with continuous batching: scheduler.c chooses each step's tokens, batch.c puts
 * them on the device, and forward.c is the model. */
#pragma once

#include "model.h"

enum { MOST_TOKENS = 1 << 24 }; /* that a request may add */
enum { LONGEST_BURST = 16 };    /* in steps */

typedef struct limits {
    int64_t batch; /* sequences in a step */
    int64_t chunk; /* tokens in a step; at least `batch` */
    int64_t burst; /* steps of decoding that the device takes without the host */
    int64_t pages, page_size;
    int64_t context; /* tokens in a sequence; they fit the cache */
    bool batch_invariant;
} limits;

typedef struct settings {
    int64_t max_tokens, seed, top_k;
    double temperature, top_p, min_p;
    bool ignore_eos, stream, perplexity;
} settings;

typedef struct request {
    struct request *next;
    char *id; /* as JSON */
    settings asked;
    int32_t *stops; /* its own, beside the model's */
    int64_t stop_count;
    int32_t *tokens; /* the prompt, then those drawn so far */
    int64_t prompt_length, length;
    int32_t *pages;
    int64_t page_count;
    int64_t cached;    /* its first tokens, whose keys and values are in those pages */
    int64_t scheduled; /* the next ones, which are in this step */
    int64_t scored;    /* its first tokens, whose predictions are in `loss` */
    double loss;
} request;

/* ---- forward.c ---- */

/* A step's tensors on the device. Rows past those in use are padding, with a slot of -1. */
typedef struct step {
    bool decodes;                         /* row i is the newest token of sequence i */
    kiln_tensor tokens, positions, slots; /* by row */
    kiln_tensor starts, lengths, last_rows, page_table; /* by sequence, as are the rest */
    kiln_tensor seeds, offsets, temperatures, top_ks, top_ps, min_ps;
    kiln_tensor logits, chosen;
    /* Row p % LONGEST_BURST has the token for position p, or -1 if its logit is not finite. */
    kiln_tensor drawn;
} step;

enum { SCORED_ROWS = 128 }; /* whose logits cross_entropy holds at one time */

/* Allocates the cache and the activations. */
void start_forward(const model *loaded, const limits *given);
/* Queues a step. One that decodes leaves its tensors ready for the next. */
void forward(const step *s);
/* The summed cross-entropy of some rows of the last step, each against its target. */
double cross_entropy(int64_t first_row, int64_t count, const int32_t *targets);

/* ---- batch.c ---- */

void start_batches(const model *m, const limits *given);
/* Gets the kernels of every step that the limits allow. */
void prepare_every_step(bool with_perplexity);
/* Captures the graph that these requests need, if it is new. Gives whether they only decode. */
bool prepare_batch(const request *running);
/* Runs so many steps over the requests' scheduled tokens, and waits. */
void run_batch(const request *running, int64_t steps);
int32_t drawn_token(int64_t sequence, int64_t position);
void download_logits(int64_t sequence, float *to);
int graph_count(void);

/* ---- scheduler.c ---- */

/* Where requests come from, and where their tokens go. */
typedef struct client {
    /* NULL if none has come. With `wait`, NULL means that none ever will. */
    request *(*next)(bool wait);
    /* The request's last token is new. `sequence` is its place in the batch. */
    void (*on_token)(const request *from, int64_t sequence);
    /* With "stop" or "length", or else with an error. */
    void (*on_finish)(const request *done, const char *reason, const char *error);
} client;

/* The seconds leave out compiling, and waiting for requests. */
typedef struct totals {
    int64_t restarts;
    int64_t prefilled, decoded; /* the tokens of steps with some prefill, and of those with none */
    double prefill_seconds, decode_seconds;
} totals;

request *new_request(const settings *asked, int64_t prompt_length);
void free_request(request *self);
double perplexity_of(const request *done);
totals serve(const model *m, const limits *most, const client *user);

/* ---- requests.c ---- */

/* Sets one as a request's key would. Gives what is wrong, or an empty text. */
text change_setting(settings *asked, const char *key, const cJSON *item);
/* "-" is standard input. */
void open_requests(const char *path);
/* Reads a request from each line of that file, and answers on standard output. */
client requests_client(const settings *defaults, const model *m, const limits *most);
/* How many requests have been answered, and how many of those with an error. */
void count_answers(int64_t *all, int64_t *failed);
