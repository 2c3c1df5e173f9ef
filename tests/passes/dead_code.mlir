// RUN: corelane opt %s -p dead-code | filecheck %s

// CHECK-NOT: @unused
coreai.graph private noinline @unused(%x: tensor<f32>) -> tensor<f32> attributes {composite_decl = #coreai.composite_declaration<"identity" = {input_names = ["x"], op_attrs = {}, output_names = ["output"]}>} {
  coreai.output %x : tensor<f32>
}

// CHECK: @writes_stay
// CHECK-NOT: coreai.sin
// CHECK: coreai.cos
// CHECK-NEXT: coreai.write_handle
coreai.graph @writes_stay(%s: !coreai.handle<tensor<f32>> {coreai.name = "s"}, %x: tensor<f32>) -> (!coreai.token {coreai.name = "s"}) {
  %0 = coreai.create_token : !coreai.token
  %1 = coreai.sin %x : tensor<f32> -> tensor<f32>
  %2 = coreai.invoke @unused(%1) : (tensor<f32>) -> tensor<f32>
  %3 = coreai.cos %x : tensor<f32> -> tensor<f32>
  %4 = coreai.write_handle %s, %3, %0 : (<tensor<f32>>, tensor<f32>, !coreai.token) -> !coreai.token
  coreai.output %4 : !coreai.token
}
