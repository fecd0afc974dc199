/* Packs the running requests into a step's tensors, and replays the graph that fits them. */
#include "engine.h"

#include <stdlib.h>
#include <string.h>

enum { LEAST_PREFILL_ROWS = 16, ALIGNMENT = 16 };

/* A step is padded to one of a few sizes, and each has a graph. */
typedef struct graph {
    struct graph *next;
    int64_t rows, sequences;
    bool decodes;
    kiln_graph captured;
} graph;

static const limits *most;
static graph *graphs;
static int64_t table_width;
static kiln_tensor logits, chosen, drawn;
static int32_t *drawn_on_host;

/* The inputs lie in one block, so that one copy takes them to its twin on the device. */
static struct {
    char *host, *device;
    size_t bytes;
    int32_t *tokens, *positions, *slots, *starts, *lengths, *last_rows, *top_ks, *page_table;
    int64_t *seeds, *offsets;
    float *temperatures, *top_ps, *min_ps;
} in;

static void *take(int64_t count, size_t size) {
    void *taken = in.host ? in.host + in.bytes : NULL;
    in.bytes += (size_t)divide_up(count * (int64_t)size, ALIGNMENT) * ALIGNMENT;
    return taken;
}

/* With no block yet, it only counts the bytes. */
static void lay_out_inputs(void) {
    in.bytes = 0;
    in.tokens = take(most->chunk, sizeof *in.tokens);
    in.positions = take(most->chunk, sizeof *in.positions);
    in.slots = take(most->chunk, sizeof *in.slots);
    in.starts = take(most->batch + 1, sizeof *in.starts);
    in.lengths = take(most->batch, sizeof *in.lengths);
    in.last_rows = take(most->batch, sizeof *in.last_rows);
    in.seeds = take(most->batch, sizeof *in.seeds);
    in.offsets = take(most->batch, sizeof *in.offsets);
    in.temperatures = take(most->batch, sizeof *in.temperatures);
    in.top_ks = take(most->batch, sizeof *in.top_ks);
    in.top_ps = take(most->batch, sizeof *in.top_ps);
    in.min_ps = take(most->batch, sizeof *in.min_ps);
    /* Last, so that the copy can end with the rows in use. */
    in.page_table = take(most->batch * table_width, sizeof *in.page_table);
}

void start_batches(const model *m, const limits *given) {
    most = given;
    table_width = divide_up(most->context, most->page_size);
    lay_out_inputs();
    in.host = allocate(in.bytes, 1);
    in.device = device_tensor(KILN_U8, SHAPE((int64_t)in.bytes)).data;
    lay_out_inputs();
    logits = device_tensor(KILN_F32, SHAPE(most->batch, m->vocabulary));
    chosen = device_tensor(KILN_I64, SHAPE(most->batch));
    drawn = device_tensor(KILN_I32, SHAPE(LONGEST_BURST, most->batch));
    drawn_on_host = allocate((size_t)kiln_tensor_count(&drawn), sizeof *drawn_on_host);
    check(kiln_fill(kiln, drawn.data, 0, kiln_tensor_bytes(&drawn), stream));
    start_forward(m, most);
}

static kiln_tensor twin(const void *on_host, kiln_dtype dtype, int64_t count) {
    return tensor_at(in.device + ((const char *)on_host - in.host), dtype, SHAPE(count));
}

static void queue_step(const graph *size) {
    const int64_t rows = size->rows, count = size->sequences;
    forward(&(step){
        .decodes = size->decodes,
        .tokens = twin(in.tokens, KILN_I32, rows),
        .positions = twin(in.positions, KILN_I32, rows),
        .slots = twin(in.slots, KILN_I32, rows),
        .starts = twin(in.starts, KILN_I32, count + 1),
        .lengths = twin(in.lengths, KILN_I32, count),
        .last_rows = twin(in.last_rows, KILN_I32, count),
        .page_table = reshape(twin(in.page_table, KILN_I32, count * table_width), SHAPE(count, -1)),
        .seeds = twin(in.seeds, KILN_I64, count),
        .offsets = twin(in.offsets, KILN_I64, count),
        .temperatures = twin(in.temperatures, KILN_F32, count),
        .top_ks = twin(in.top_ks, KILN_I32, count),
        .top_ps = twin(in.top_ps, KILN_F32, count),
        .min_ps = twin(in.min_ps, KILN_F32, count),
        .logits = slice(logits, 0, 0, count),
        .chosen = slice(chosen, 0, 0, count),
        .drawn = slice(drawn, 1, 0, count),
    });
}

/* Powers of two while reading the weights hides the padding. Past 64 there are sizes halfway
 * between them too: 96, 128, 192, 256 and so on. */
static graph size_for(int64_t tokens, bool decodes) {
    int64_t rows = decodes ? 1 : LEAST_PREFILL_ROWS;
    while (rows < tokens) rows *= 2;
    if (rows > 64 && tokens <= rows / 4 * 3) rows = rows / 4 * 3;
    rows = lesser(rows, decodes ? most->batch : most->chunk);
    /* Attention plans for prefill only if a call has more tokens than sequences. */
    const int64_t sequences = decodes ? rows : lesser(rows - 1, most->batch);
    return (graph){.rows = rows, .sequences = sequences, .decodes = decodes};
}

static const graph *find_graph(int64_t tokens, bool decodes) {
    const graph size = size_for(tokens, decodes);
    for (const graph *each = graphs; each; each = each->next)
        if (each->rows == size.rows && each->decodes == decodes) return each;
    graph *added = allocate(1, sizeof *added);
    *added = size;
    added->next = graphs;
    check(kiln_capture_begin(kiln, stream));
    queue_step(added);
    check(kiln_capture_end(kiln, stream, &added->captured));
    return graphs = added;
}

static const graph *graph_for(const request *running) {
    int64_t tokens = 0, sequences = 0;
    for (const request *each = running; each; each = each->next, sequences++)
        tokens += each->scheduled;
    return find_graph(tokens, tokens == sequences);
}

/* Decoding's graph comes with the first, so that a lone request never stalls between tokens. */
bool prepare_batch(const request *running) {
    if (running->asked.max_tokens > 1 && !running->next) find_graph(1, true);
    return graph_for(running)->decodes;
}

void prepare_every_step(bool with_perplexity) {
    for (int64_t tokens = 1; tokens <= most->batch;) tokens = find_graph(tokens, true)->rows + 1;
    for (int64_t tokens = 2; tokens <= most->chunk;) tokens = find_graph(tokens, false)->rows + 1;
    for (int64_t rows = 1; with_perplexity && rows <= lesser(most->chunk, SCORED_ROWS); rows++)
        cross_entropy(0, rows, in.tokens);
}

int graph_count(void) {
    int count = 0;
    for (const graph *each = graphs; each; each = each->next) count++;
    return count;
}

/* Gives the row after its last. */
static int32_t pack_sequence(const request *from, int64_t i, int32_t row) {
    const int64_t length = from->cached + from->scheduled, size = most->page_size;
    for (int64_t position = from->cached; position < length; position++, row++) {
        in.tokens[row] = from->tokens[position];
        in.positions[row] = (int32_t)position;
        in.slots[row] = (int32_t)(from->pages[position / size] * size + position % size);
    }
    in.starts[i + 1] = row;
    in.lengths[i] = (int32_t)length;
    in.last_rows[i] = from->scheduled ? row - 1 : 0;
    /* The position picks the random numbers, so a restart changes no draw. */
    in.offsets[i] = length;
    in.seeds[i] = from->asked.seed;
    in.temperatures[i] = (float)from->asked.temperature;
    in.top_ks[i] = (int32_t)from->asked.top_k;
    in.top_ps[i] = (float)from->asked.top_p;
    in.min_ps[i] = (float)from->asked.min_p;
    for (int64_t page = 0; page < from->page_count; page++)
        in.page_table[i * table_width + page] = from->pages[page];
    return row;
}

void run_batch(const request *running, int64_t steps) {
    static const request padding = {.asked.top_p = 1};
    const graph *size = graph_for(running);
    int64_t count = 0;
    int32_t row = 0;
    for (const request *each = running; each; each = each->next)
        row = pack_sequence(each, count++, row);
    for (int64_t i = count; i < size->sequences; i++) pack_sequence(&padding, i, row);
    for (; row < size->rows; row++) in.tokens[row] = in.positions[row] = 0, in.slots[row] = -1;

    const char *end = (const char *)&in.page_table[count * table_width];
    check(kiln_copy(kiln, in.device, in.host, (size_t)(end - in.host), stream));
    for (int64_t i = 0; i < steps; i++) check(kiln_graph_launch(kiln, size->captured, stream));
    download(drawn_on_host, drawn);
}

int32_t drawn_token(int64_t sequence, int64_t position) {
    return drawn_on_host[position % LONGEST_BURST * most->batch + sequence];
}

void download_logits(int64_t sequence, float *to) { download(to, slice(logits, 0, sequence, 1)); }
