/* Installing, and building on the installation: from a git clone, a tarball, and as a subproject.
 */
#include "support.h"

#define QUICK "-Doptimization=0 -Dtests=disabled"

/* Installs a source tree, moves the result, and uses it as a vendor and a user would. */
static void install_and_use(const char *source, const char *options, const char *plugins)
{
    shell_done("rm -rf b first moved vendor config; meson setup b %s " QUICK
               " --prefix $PWD/first %s; meson install -C b; rm -r b; mv first moved",
               source, options);
    const char *use = "export PATH=$PWD/moved/bin:$PATH PKG_CONFIG_PATH=$(dirname $(find "
                      "$PWD/moved -name graft.pc)) EXAMPLES=moved/share/graft/examples;";
    assert_string_equal(
        shell_done("%s graft devices | awk -F: '/priority/ {printf \"%%s \", $1}'", use).out,
        plugins);
    shell_done("%s cp -r $EXAMPLES/vendor-backend vendor; meson setup vendor/build vendor; ninja "
               "-C vendor/build; ! readelf -d vendor/build/libacme.so | grep libgraft",
               use);
    shell_done("%s cc $EXAMPLES/train.c -o train $(pkg-config --cflags --libs graft) "
               "-Wl,-rpath,$(pkg-config --variable=libdir graft)",
               use);

    save_toy_data(3000);
    write_text(
        "config/graft/plugins.d/acme.conf",
        "[acme]\nlibrary = ../../../vendor/build/libacme.so\npriority = 50\nfallback = cpu\n");
    assert_string_equal(shell_done("./train x.npy y.npy model").out, "accuracy 1.000 on acme:0\n");
    assert_contains(
        shell_done("%s graft conform --plugin vendor/build/libacme.so --case matmul/primes", use)
            .out,
        "1 passed");

    shell_done("%s rm -r config; meson install -C vendor/build", use);
    assert_contains(shell_done("%s graft eval model --inputs x.npy --targets y.npy", use).err,
                    "device acme:0");
    assert_string_equal(
        shell_done("%s . moved/share/bash-completion/completions/graft; COMP_WORDS=(graft train "
                   "--test-i) COMP_CWORD=2; _graft graft;"
                   "echo ${COMPREPLY[@]}; grep -c '^.TH GRAFT' moved/share/man/man1/graft.1",
                   use)
            .out,
        "--test-inputs\n1\n");
}

/* The clone is of the working tree as it stands, committed or not. */
static void a_clone_installs_without_opencl(void **state)
{
    shell_done("mkdir origin; tar -C '" SOURCE_FOLDER
               "' -c --exclude='./build*' --exclude='./.[!g]*' --exclude='./.g[!i]*' "
               "--exclude=./.git . | tar -C origin -x;"
               "cd origin; git init -q; git add .; git -c user.name=test -c "
               "user.email=test@localhost commit -qm test; cd ..; git clone -q origin clone");
    install_and_use("clone", "-Dopencl=disabled", "vulkan cpu reference ");
}

static void a_tarball_installs_without_vulkan(void **state)
{
    shell_done(
        "meson setup d clone " QUICK
        " -Dvulkan=disabled -Dopencl=disabled -Dcpu=disabled; meson dist -C d --no-tests;"
        "mkdir unpacked; tar -C unpacked --strip-components=1 -xf d/meson-dist/graft-*.tar.xz");
    install_and_use("unpacked", "-Dvulkan=disabled", "opencl cpu reference ");
}

static void it_builds_as_a_subproject(void **state)
{
    write_text("app/meson.build", "project('app', 'c')\nexecutable('app', 'train.c', dependencies: "
                                  "dependency('graft', fallback: 'graft'))\n");
    shell_done("mkdir app/subprojects; cp -r unpacked app/subprojects/graft; cp "
               "unpacked/examples/train.c app;"
               "meson setup app/build app --force-fallback-for=graft -Dgraft:vulkan=disabled "
               "-Dgraft:opencl=disabled; ninja -C app/build");
    assert_string_equal(shell_done("app/build/app x.npy y.npy model").out,
                        "accuracy 1.000 on cpu:0\n");
}

RUN_TESTS(TEST(a_clone_installs_without_opencl), TEST(a_tarball_installs_without_vulkan),
          TEST(it_builds_as_a_subproject))
