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
/* From Graft's own file, or from one whose name ends in .onnx. */
GRAFT_API graft_model *graft_model_load(const char *path, graft_error *error);
/* Writes a safetensors file; to a name that ends in .onnx, ONNX; in .npz, the weights alone. An
 * existing file is replaced whole or not at all. */
GRAFT_API bool graft_model_save(const graft_model *model, const char *path, graft_error *error);
GRAFT_API void graft_model_free(graft_model *model);

typedef struct graft_layer_info {
    const char *name; /* as in torch.nn.Sequential: "0", or "3.1" inside a residual */
    const char *text;
    graft_shape output; /* of one sample */
    int64_t parameters; /* trained values, nested layers not counted */
} graft_layer_info;

/* Turns x into (x - offset) / range. */
typedef struct graft_scaling {
    size_t count; /* 0 for none, 1 for all values alike, else one for each place along `axis` */
    int axis;     /* of a sample */
    const double *offsets, *ranges;
} graft_scaling;

typedef struct graft_model_info {
    const char *layers;
    const char *loss;
    graft_shape input, output; /* of one sample */
    int64_t parameters;
    size_t layer_count;
    const graft_layer_info *layer_infos;

    /* A table's columns become the input in this order: a number as it is, and a category as one
     * value for each of the column's categories, all 0 but its own. */
    graft_columns columns;
    bool resizes; /* pictures are resized to the input */
    graft_scaling input_scale;

    graft_columns targets;      /* the columns that it was trained to predict, if any */
    graft_scaling target_scale; /* the last layer gives the targets scaled so */
    bool probabilities;         /* it was trained with a cross-entropy */
    bool classifies;
    int64_t classes;                /* 2 for a single output; 0 unless it classifies */
    int64_t labels;                 /* a sample: 1, or one for each time step */
    const char *const *class_names; /* or NULL */
} graft_model_info;

/* What these return belongs to the model and lasts until it is trained or freed. Both return NULL
 * for a model that was neither trained nor loaded. */
GRAFT_API const graft_model_info *graft_model_describe(const graft_model *model);
/* A weight or statistic by its PyTorch name, such as "1.weight"; NULL if there is none. */
GRAFT_API const graft_tensor *graft_model_tensor(const graft_model *model, const char *name);

/* Each pointer may be NULL. "Outputs" is the element count of graft_model_info.output. */
typedef struct graft_predictions {
    float *outputs; /* [samples, outputs]: the last layer's values */
    /* [samples, outputs]: after a cross-entropy, their softmax, or if binary each one's sigmoid;
     * otherwise the values in the targets' units. */
    float *probabilities;
    int32_t *labels; /* [samples, labels]: the likeliest class's index */
} graft_predictions;

/* Both apply the model's preprocessing to raw data, and warn through the device's log of a category
 * that training never saw. The model keeps its weights and its program on the device for the next
 * call. Outputs that hold NaN give no label and no loss, but GRAFT_DIVERGED. */
GRAFT_API bool graft_predict(graft_device *device, graft_model *model, const graft_data *data,
                             const graft_predictions *predictions, graft_error *error);

/* From now on graft_predict and graft_evaluate call `progress` about ten times a second, and after
 * the last sample. Returning false before that cancels. NULL ends the calls. */
typedef bool graft_samples_progress(void *user, int64_t done, int64_t samples);
GRAFT_API void graft_model_watch(graft_model *model, graft_samples_progress *progress, void *user);

/* An imported model does not say what its outputs mean. This takes its classes and its loss from
 * the data's targets, as training and graft_evaluate do; any other model is left as it is. */
GRAFT_API bool graft_model_infer_targets(graft_model *model, const graft_data *data,
                                         graft_error *error);

/* False until then: its info's `loss` is a stand-in. */
GRAFT_API bool graft_model_knows_targets(const graft_model *model);

typedef struct graft_evaluation {
    double loss;     /* in the targets' units */
    double accuracy; /* NaN unless the model classifies */
} graft_evaluation;

/* `confusion`, if not NULL, receives [true class, predicted class] counts, for as many classes as
 * the model had before the call. */
GRAFT_API bool graft_evaluate(graft_device *device, graft_model *model, const graft_data *data,
                              graft_evaluation *evaluation, int64_t *confusion, graft_error *error);

#ifdef __cplusplus
}
#endif

#endif
