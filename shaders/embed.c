/* A build tool: writes text files as C strings. Usage: embed OUT.c FILE...
 * dir/fold.kernel becomes shader_fold_kernel. */
#include <stdio.h>
#include <string.h>

static int embed(FILE *out, const char *path)
{
    FILE *in = fopen(path, "rb");
    if (!in) {
        perror(path);
        return 1;
    }
    const char *slash = strrchr(path, '/');
    fputs("const char shader_", out);
    for (const char *name = slash ? slash + 1 : path; *name; name++)
        fputc(*name == '.' ? '_' : *name, out);
    fputs("[] = {", out);
    for (int letter; (letter = fgetc(in)) != EOF;)
        fprintf(out, "%d,%s", letter, letter == '\n' ? "\n" : "");
    fputs("0};\n", out);
    return fclose(in);
}

int main(int count, char **arguments)
{
    FILE *out = count > 1 ? fopen(arguments[1], "w") : NULL;
    if (!out)
        return 1;
    int failed = 0;
    for (int i = 2; i < count; i++)
        failed |= embed(out, arguments[i]);
    return fclose(out) || failed;
}
