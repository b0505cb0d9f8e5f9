/* A classifier behind a C interface. Its host needs no header of spool's, and sees no symbol of it.
 *
 * A function that fails returns NULL or -1, and logs why. One thread at a time may use a classifier. */

#pragma once

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* An image is so many floats along each side, and shows one of so many classes. */
enum { classifier_side = 12, classifier_classes = 2 };

struct Classifier;

/* Has `log` take each message, on any thread. Without one, they are dropped. */
void classifier_set_log(void (*log)(const char* message));

/* The bytes of an untrained .keras file, which stand for those in a product's resources. */
const void* classifier_untrained(size_t* size);

/* The bytes are not needed afterwards. */
struct Classifier* classifier_open(const void* bytes, size_t size);
void classifier_close(struct Classifier* classifier);

/* Copies the samples, and trains on another thread until classifier_cancel, or for a million epochs. */
int classifier_train(struct Classifier* classifier, const float* images, const int64_t* labels, size_t count);
/* The epochs that have ended, or -1 if training has failed. */
int classifier_epochs(const struct Classifier* classifier);
/* Waits for the batch in hand. */
int classifier_cancel(struct Classifier* classifier);

/* Reads the images in place, and writes a probability for each image and class. */
int classifier_predict(struct Classifier* classifier, const float* images, size_t count, float* probabilities);

#ifdef __cplusplus
}
#endif
