/* Tables as people save them. */
#include "support.h"

#include <math.h>
#include <stdlib.h>

static graft_data *load(const char *content, graft_data_params params)
{
    write_text("t.csv", content);
    params.inputs = "t.csv";
    return graft_data_load(&params, &last_error);
}

static void expect_values(const graft_tensor *tensor, int64_t rows, int64_t columns,
                          const float *values, const char *content)
{
    require(tensor->shape.sizes[0] == rows && tensor->shape.sizes[1] == columns, "%s gives %d x %d",
            content, (int)tensor->shape.sizes[0], (int)tensor->shape.sizes[1]);
    for (int64_t i = 0; i < rows * columns; i++) {
        const float value = ((const float *)tensor->values)[i];
        require(isnan(values[i]) ? isnan(value) : value == values[i], "%s gives %g as value %d",
                content, (double)value, (int)i);
    }
}

static void every_saved_form_reads_the_same(void **state)
{
    static const char *const forms[] = {
        "size,hue,kind\n1.5,red,b\n-20,blue,a\n,red,b\n",
        "size;hue;kind\r\n1,5;red;b\r\n-20;blue;a\r\nNA;red;b",
        "\xef\xbb\xbfSIZE\tHue\tKind\r1.5\tred\tb\r-2e1\tblue\ta\r\tred\tb\r",
        "\"size\",\"hue\",\"kind\"\n\"1,5\",\" red \",\"b\"\n\"-20\",\"blue\",\"a\"\n\"\",red,b\n",
        "size, hue, kind,\n 1.50 , red, b,\n\n  \n-20.0, blue, a,\nn/a, red, b,\n,,,\n,,,\n",
        "size,hue,kind\n1.5,red,b,\n-20,blue,a,\n?,red,b,\n",
        "Garden, 2020\nExported by me\n\nsize,hue,kind\n1.5,red,b\n-20,blue,a\nNaN,red,b\n",
        "Garden;;\n;;\nsize;hue;kind\n1.5;red;b\n-20;blue;a\n;red;b\n",
        "sep=;\nsize;hue;kind\n+1.5;red;b\n-20;blue;a\n;red;b\n",
        "# size,hue,kind\n.15e1,red,b\n-20.,blue,a\nnan,red,b\n",
        ",size,hue,kind\n0,1.5,red,b\n1,-20,blue,a\n2,,red,b\n",
        "\xef\xbb\xbfkind,size,hue\nb,1.5,red\na,-20,blue\nb,,red\n",
        "kind,size,hue\nb,1.5,red\n,7,red\na,-20,blue\nb,,red\n",
        "size,hue,kind\n1.5,r\xc3\xa9,b\n-20,blue,a\n,re\xcc\x81,b\n",
    };
    for (size_t i = 0; i < LENGTH(forms); i++) {
        graft_data *data = load(forms[i], (graft_data_params){.target = "kind"});
        require(data, "%s: %s", forms[i], last_error.message);
        expect_values(graft_data_inputs(data), 3, 2, (float[]){1.5f, 1, -20, 0, NAN, 1}, forms[i]);
        expect_values(graft_data_targets(data), 3, 1, (float[]){1, 0, 1}, forms[i]);
        graft_data_free(data);
    }
}

static void headers_are_told_from_rows(void **state)
{
    static const struct {
        const char *content;
        int rows;
        graft_header header;
    } rows[] = {
        {"1;2;\n3;4;\n", 2},
        {"\357\273\2771\n2\n", 2},
        {"1,5;2\n3;4,5\n", 2},
        {"5.1,setosa\n4.9,iris\n", 2},
        {"a,b\n1,2\n", 1},
        {"y\n1\n2\n", 2},
        {"cat\ndog\ncat\n", 3},
        {"pet\ndog\ncat\n", 2},
        {"0,1,2\n5,1,3\n", 2},
        {"0,1,2\n0.5,1,3\n", 1},
        {"land,2019,2020,2021\nx,1.5,2,3\n", 1},
        {"# made by hand\n1,2\n3,4\n", 2},
        {"cat,1.5,\ndog,2,3\ncat,4,5\n", 3},
        {"1,2\n3,4\n", 1, GRAFT_HEADER_YES},
        {"cow\ndog\ncat\n", 3, GRAFT_HEADER_NO},
    };
    for (size_t i = 0; i < LENGTH(rows); i++) {
        graft_data *data = load(rows[i].content, (graft_data_params){.header = rows[i].header});
        require(data && graft_data_inputs(data)->shape.sizes[0] == rows[i].rows, "%s: %s",
                rows[i].content, data ? graft_data_summary(data) : last_error.message);
        graft_data_free(data);
    }
}

static void bad_tables_name_the_line_and_the_cause(void **state)
{
    static const struct {
        const char *content, *message;
        graft_data_params params;
    } rows[] = {
        {"a,b\n1,2\n3\n4,5\n", "t.csv:3: this row has 1 cell, but the header has 2"},
        {"1;2\r\n\r\n3;4;5\r\n6;7\r\n", "t.csv:3: this row has 3 cells, but the other rows have 2"},
        {"1;2;3;\n4;5;\n6;7;8;\n", "t.csv:2: this row has 2 cells"},
        {"1,2\n3,4,5\n6,7,8\n", "t.csv:1: this row has 2 cells"},
        {"y\n1,5\n2,5\n", "t.csv:1: this row has 1 cell"},
        {"a,b\n\"x\ny\",2\nz,about 3\nw,4\n", "t.csv:4: column \"b\": \"about 3\" is not a number"},
        {"1,x\n2,3\n4,5\n",
         "t.csv:1: column \"2\": \"x\" is not a number; correct it, or give --header yes"},
        {"a,b\nkg,m\n1,2\n3,4\n", "t.csv:2: column \"a\": \"kg\" is not a number"},
        {"a\n12%\n15%\n", "t.csv:2: column \"a\": \"12%\" is not a number"},
        {"a,b\n1,-inf\n", "\"-inf\" is not a number"},
        {"a,b\n1,1e39\n", "t.csv:2: column \"b\": \"1e39\" is too large"},
        {"a,b\n\"1,234\",1\n987,2\n",
         "t.csv:2: column \"a\": \"1,234\" may hold a decimal mark or a thousands"},
        {"a;b\n1.234;0,5\n", "\"1.234\" may hold"},
        {"a;b\n1.5;1\n2,5;1\n", "t.csv:3: column \"a\": \"2,5\" has another decimal mark"},
        {"a,b\n1,x\n2,\"y\n3,z\n", "t.csv:3: a quote is never closed"},
        {"a,b\n1,\"x\n2,\"y\n", "t.csv:2: a quote is out of place"},
        {"a,b\n1,caf\xe9\n", "t.csv:2: this is not UTF-8 text, or holds a zero byte; if it is a "
                             "table, name its encoding, as in --encoding"},
        {"a,a\n1,2\n", "t.csv:1: two columns are named \"a\""},
        {"a,b\n", "no rows below the header on line 1"},
        {"\n \n", "the file is empty"},
        {"1 2\n3 4\n", "spaces separate the numbers"},
        {"size,b\n1,2\n", "unknown column \"sise\"; did you mean \"size\"?", {.target = "sise"}},
        {"1,2\n3,4\n", "no header was found", {.target = "y"}},
        {"a,b\n1,2\n", "no column is left for the inputs", {.target = "a", .ignore = "B"}},
        {"a,b\n1,\n", "no row has a value for the target \"b\"", {.target = "2"}},
        {"a,b\n1,2\n3,\n", "t.csv:3: column \"b\" has no value", {.numbers_only = true}},
        {"a,b\n1,x\n", "t.csv:2: column \"b\": \"x\" is not a number", {.numbers_only = true}},
        {"a\n1\n", "unknown encoding \"klingon\"", {.encoding = "klingon"}},
        {"a\n\x81\n", "at byte 2 is not windows-1252", {.encoding = "windows-1252"}},
        {"1\n2\n\n3\n",
         "t.csv has 3 samples, but two.csv has 2; the first left over is t.csv:4",
         {.targets = "two.csv"}},
    };
    write_text("two.csv", "0\n1\n");
    for (size_t i = 0; i < LENGTH(rows); i++)
        assert_refused(load(rows[i].content, rows[i].params), rows[i].message);
}

static void limits_are_refused(void **state)
{
    assert_refused(load(FORMAT("a\n1\n\"%*s", 5 << 20, "x"), (graft_data_params){0}),
                   "t.csv:3: the row is over 4 MiB long");
    char *wide = FORMAT("%*s", 600001, "");
    for (int i = 0; wide[i]; i++)
        wide[i] = i % 2 ? ',' : '1';
    assert_refused(load(wide, (graft_data_params){0}), "it has 300001 columns; the limit is");
    shell_done("(echo a; seq -f w%%g 2500; seq 2500) >late.csv");
    assert_refused(graft_data_load(&(graft_data_params){"late.csv"}, &last_error),
                   "late.csv:2: column \"a\": \"w1\" is not a number");
}

/* Long enough for characters and line ends to fall across the reader's blocks. */
static void encodings_gzip_and_pipes_change_nothing(void **state)
{
    setenv("GRAFT_DEVICE", "cpu", 1);
    shell_done(
        "(echo 'Größe;Art'; seq 30000 | awk '{ print $1 \";\" ($1 %% 3 ? \"Bär\" : \"Öl€\") "
        "\"\\r\" }') >a.csv;"
        "iconv -f utf-8 -t utf-16 a.csv >b.csv; iconv -f utf-8 -t cp1252 a.csv | gzip >c.csv.gz");
#define JOB "graft train --layers 'dense(2)' --epochs 1 --target art "
    shell_done(JOB "--inputs a.csv --output a && " JOB
                   "--inputs b.csv --encoding utf-16 --output b && "
                   "cat c.csv.gz | " JOB
                   "--inputs /dev/stdin --encoding windows-1252 --output c && cmp a b && cmp a c");
    assert_contains(shell(JOB "--inputs b.csv").err, "--encoding");
    assert_contains(shell("echo 'x;Bär' >>a.csv; " JOB "--inputs a.csv --ignore GRÖSSE").err,
                    "no column is left");
    assert_contains(shell(JOB "--inputs a.csv").err, "a.csv:30002: column \"Größe\": \"x\" is not");
    assert_contains(
        shell("head -c 9000 c.csv.gz >d.gz; " JOB "--inputs d.gz --encoding cp1252").err,
        "truncated");
}

static void numbers_are_read_as_the_c_library_reads_them(void **state)
{
    enum { COUNT = 20000 };
    unsigned short seed[3] = {7};
    float *expected = ARENA_NEW(&test_memory, float, COUNT);
    text content = {&test_memory};
    for (int i = 0; i < COUNT; i++) {
        const double number = (erand48(seed) - 0.5) * pow(10, (double)(nrand48(seed) % 80 - 42));
        const int digits = (int)(nrand48(seed) % 25);
        const size_t start = content.length;
        text_add(&content,
                 i % 3 == 0   ? "%.*e\n"
                 : i % 3 == 1 ? "%.*f\n"
                              : "%.*g\n",
                 digits, number);
        expected[i] = (float)strtod(content.chars + start, NULL);
    }
    graft_data *data = load(content.chars, (graft_data_params){0});
    assert_done(data);
    expect_values(graft_data_inputs(data), COUNT, 1, expected, "a column of random numbers");
    graft_data_free(data);
}

/* A word that needs quotes sends its line through libcsv, and the others take the short ways.
 * One holds lines that look like rows, which a thread that starts among them must not add. */
static void random_tables_keep_their_cells_and_lines(void **state)
{
    static const char *const words[] = {"\"a \"\"b\"\"\"", "\"c,;\td\"", "\"e\n1,h\n1;h\n1\th\nf\"",
                                        "\"g\"", "h"};
    static const char *const endings[] = {"\n", "\r\n", "\r"};
    enum { ROWS = 40000 };
    unsigned short seed[3] = {1};
    float *expected = ARENA_NEW(&test_memory, float, 2 * ROWS);
    for (int form = 0; form < 9; form++) {
        const char separator = ",;\t"[form % 3];
        const char *ending = endings[form / 3];
        text content = {&test_memory};
        int line = 2;
        text_add(&content, "number%cword%s", separator, ending);
        for (size_t row = 0; row < ROWS; row++) {
            const long word = nrand48(seed) % 5;
            const long blanks = nrand48(seed) % 8;
            expected[2 * row] = (float)(nrand48(seed) % 100000);
            expected[2 * row + 1] = (float)word;
            text_add(&content, "%*d%c%s%s%s", 6 + (int)blanks, (int)expected[2 * row], separator,
                     words[word], ending, blanks ? "" : ending);
            line += 1 + 4 * (word == 2) + !blanks;
        }
        graft_data *data = load(content.chars, (graft_data_params){0});
        assert_done(data);
        expect_values(graft_data_inputs(data), ROWS, 2, expected, FORMAT("form %d", form));
        graft_data_free(data);
        assert_refused(load(FORMAT("%s1", content.chars), (graft_data_params){0}),
                       FORMAT("t.csv:%d: this row has 1 cell", line));
    }
}

static void integer_columns_are_exact(void **state)
{
    write_text("s.csv", "note;W;x\nfirst;4294967295;16777217\n\nsecond;0;3\n");
    graft_integer_table *integers = graft_integer_table_load("s.csv", "x, w", &last_error);
    assert_done(integers);
    assert_true(integers->rows == 2 && integers->columns == 2 && integers->lines[1] == 4);
    assert_memory_equal(integers->values, ((uint32_t[]){16777217, UINT32_MAX, 3, 0}), 16);
    graft_integer_table_free(integers);
    assert_refused(graft_integer_table_load("s.csv", "x, y", &last_error), "unknown column \"y\"");
    write_text("s.csv", "1,2\n3,4294967296\n");
    assert_refused(graft_integer_table_load("s.csv", "x, w", &last_error),
                   "s.csv:2: column \"2\" needs a whole number from 0 to 4294967295");
}

static void the_summary_counts_what_was_changed(void **state)
{
    graft_data *data =
        load("Title\nid;zip;size;hue;notes;y\n1;10115;1,5;red;;2\n2;20095;;Red;;3\n3;10115;2;;;\n",
             (graft_data_params){.target = "y", .ignore = "id", .categorical = "zip"});
    assert_done(data);
    static const char *const parts[] = {
        "t.csv: 3 rows, 6 columns separated by semicolons, decimal commas, the header on line 2",
        "input \"zip\": 2 categories (10115, 20095)",

        "left out for having no values: notes",
        "2 missing inputs, filled from the training rows: size 1, hue 1",
        "left out: id",
        "rows skipped for having no target: 1"};
    for (size_t i = 0; i < LENGTH(parts); i++)
        assert_contains(graft_data_summary(data), parts[i]);
    graft_data_free(data);
    assert_contains(
        shell_done("graft train --inputs t.csv --target y --layers 'dense(1)' --quiet").err,
        "column \"hue\": \"Red\" and \"red\" look alike");
}

RUN_TESTS(TEST(every_saved_form_reads_the_same), TEST(headers_are_told_from_rows),
          TEST(bad_tables_name_the_line_and_the_cause), TEST(limits_are_refused),
          TEST(encodings_gzip_and_pipes_change_nothing),
          TEST(numbers_are_read_as_the_c_library_reads_them),
          TEST(random_tables_keep_their_cells_and_lines), TEST(integer_columns_are_exact),
          TEST(the_summary_counts_what_was_changed))
