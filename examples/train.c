/* Trains a classifier on the configured device, and saves it.
 * Usage: train INPUTS LABELS MODEL.safetensors */
#include <graft/graft.h>

#include <stdio.h>

int main(int count, char **arguments)
{
    if (count != 4) {
        fputs("usage: train INPUTS LABELS MODEL.safetensors\n", stderr);
        return 2;
    }
    graft_error error = {0};
    graft_device *device = graft_device_open(NULL, &error);
    graft_model *model = graft_model_parse("flatten dense(256) relu dense(10)", &error);
    graft_data *data = graft_data_load(
        &(graft_data_params){.inputs = arguments[1], .targets = arguments[2]}, &error);

    graft_evaluation result;
    bool done = device && model && data &&
                graft_train(device, model, data, &(graft_train_params){.epochs = 3}, &error) &&
                graft_evaluate(device, model, data, &result, NULL, &error) &&
                graft_model_save(model, arguments[3], &error);
    if (done)
        printf("accuracy %.3f on %s\n", result.accuracy, graft_device_id(device));
    else
        fprintf(stderr, "%s\n", error.message);

    graft_data_free(data);
    graft_model_free(model);
    graft_device_free(device);
    return done ? 0 : 1;
}
