/* Models: a layer list, its weights and its preprocessing. */
#ifndef GRAFT_MODEL_H
#define GRAFT_MODEL_H

#include <graft/data.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct graft_model graft_model;

/* A model with no sizes or weights yet, from a list such as "flatten dense(256) relu dense(10)".
 * Training gives it both. */
GRAFT_API graft_model *graft_model_parse(const char *layers, graft_error *error);
GRAFT_API graft_model *graft_model_load(const char *path, graft_error *error);
/* Writes a safetensors file. An existing file is replaced whole or not at all. */
GRAFT_API bool graft_model_save(const graft_model *model, const char *path, graft_error *error);
GRAFT_API void graft_model_free(graft_model *model);

typedef struct graft_layer_info {
    const char *name; /* as in torch.nn.Sequential: "0", or "3.1" inside a residual */
    const char *text;
    graft_shape output; /* of one sample */
    int64_t parameters; /* trained values, nested layers not counted */
} graft_layer_info;

typedef struct graft_model_info {
    const char *layers;
    const char *loss;
    graft_shape input, output;        /* of one sample */
    double input_offset, input_range; /* the model sees (x - offset) / range */
    bool classifies;
    graft_columns columns; /* the inputs, if they came from a table */
    graft_columns targets; /* likewise; the categories of the first are the classes */
    bool resizes;          /* pictures are resized to the input shape */
    int64_t parameters;
    size_t layer_count;
    const graft_layer_info *layer_infos;
} graft_model_info;

/* What these return belongs to the model and lasts until it is trained or freed. Both return NULL
 * for a model that was neither trained nor loaded. */
GRAFT_API const graft_model_info *graft_model_describe(const graft_model *model);
/* A weight or statistic by its PyTorch name, such as "1.weight"; NULL if there is none. */
GRAFT_API const graft_tensor *graft_model_tensor(const graft_model *model, const char *name);

/* Each pointer may be NULL. "Outputs" is the element count of graft_model_info.output. */
typedef struct graft_predictions {
    float *outputs;       /* [samples, outputs]: the last layer's values */
    float *probabilities; /* [samples, outputs]: their softmax if trained with cross_entropy */
    int32_t *labels;      /* [samples]: the largest output's index */
} graft_predictions;

/* The model keeps its weights and its program on the device for the next call. */
GRAFT_API bool graft_predict(graft_device *device, graft_model *model, const graft_data *data,
                             const graft_predictions *predictions, graft_error *error);

typedef struct graft_evaluation {
    double loss;
    double accuracy; /* NaN unless the model classifies */
} graft_evaluation;

/* `confusion`, if not NULL, receives [true class, predicted class] counts. */
GRAFT_API bool graft_evaluate(graft_device *device, graft_model *model, const graft_data *data,
                              graft_evaluation *evaluation, int64_t *confusion, graft_error *error);

#ifdef __cplusplus
}
#endif

#endif
