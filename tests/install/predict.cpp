// A program that only predicts. It runs the ONNX file that lenet.cpp saved, and fails unless that is right.

#include <spool/spool.hpp>

int main() {
  const spool::Tensor scores = spool::load_model("lenet.onnx").predict(spool::load_npy("pictures.npy"));
  const bool is_right = spool::ops::argmax(scores, -1).to_vector() == spool::ops::arange(0, 10).to_vector();
  fmt::print("the ONNX file is {}\n", is_right ? "right" : "wrong");
  return is_right ? 0 : 1;
}
